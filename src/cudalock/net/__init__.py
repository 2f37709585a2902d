"""HTTP, mirrors and the content-addressed cache."""
