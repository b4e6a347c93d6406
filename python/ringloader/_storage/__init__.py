"""Files behind http(s) and s3 URLs, and the datasets that read them."""
