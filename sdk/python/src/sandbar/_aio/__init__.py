"""The client. `_aio` is its source, and the same modules in `_generated` are made from that."""
