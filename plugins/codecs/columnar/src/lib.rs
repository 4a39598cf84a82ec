//! Parquet and Arrow IPC files, read and written in parallel pieces.
