"""Hugging Face's Parquet files and WebDataset's tar shards."""
