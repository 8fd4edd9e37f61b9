"""What every other part rests on: errors, files, the cache, logging, devices and processes."""
