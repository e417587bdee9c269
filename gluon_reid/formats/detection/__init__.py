"""What the readers and writers of COCO, Pascal VOC and YOLO share."""
