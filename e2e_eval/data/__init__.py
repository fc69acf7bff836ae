"""Files and Hub datasets -> samples."""
