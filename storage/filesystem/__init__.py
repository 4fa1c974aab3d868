"""Files on a local disk or under `s3://`, their local cache, and credentials."""
