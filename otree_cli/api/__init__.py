"""The public functions and classes. They check and convert arguments, and call the layers below."""
