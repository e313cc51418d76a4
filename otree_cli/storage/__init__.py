"""Policy files: the archive, the tags of stored classes, and the migrations from earlier versions."""
