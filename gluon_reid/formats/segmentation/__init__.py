"""Semantic segmentation: a folder of images and a folder of masks."""
