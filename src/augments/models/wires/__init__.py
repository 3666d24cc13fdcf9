"""One adapter for each wire format. Each turns a `Request` into a `Reply`, and knows nothing of retries."""
