"""Our own input and output formats: requests, fleet files, spreadsheets, traces and JSON views."""
