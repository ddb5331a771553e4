"""Has Schemathesis send an archive as the bytes that it is."""

import schemathesis

schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
