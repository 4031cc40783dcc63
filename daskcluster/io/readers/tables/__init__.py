"""Delta Lake and Iceberg tables, whose logs say which Parquet files make up each snapshot."""
