"""The conformance suite: small PTX fragments whose results were recorded on a GPU."""
