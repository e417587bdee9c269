"""A folder for each file format, with its recognition, reader, dataset class and writer."""
