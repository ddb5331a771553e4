"""The client's modules. Edit them in `_aio`; "make generate" derives the synchronous copies in `_generated`."""
