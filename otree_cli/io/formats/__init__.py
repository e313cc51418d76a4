"""A reader for each file format and for the service's requests, and the writing of Vowpal Wabbit text."""
