"""Files to batches. The only image reader, CSV reader and downloader."""
