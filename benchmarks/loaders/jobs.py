"""Who takes part in each job. The first contestant is compared with each of the others."""

from typing import NamedTuple

BASELINE = "gluon_reid, baseline"


class Job(NamedTuple):
    title: str
    images: str  # "market", "coco" or "photos"
    contestants: dict[str, str]  # each as MODULE:FUNCTION
    # Then the figure is CPU time, and a round ends with any batch. Otherwise it is wall time on
    # two cores, over whole epochs.
    one_thread: bool = True
    rounds: int = 5


JOBS = {
    "preset": Job(
        "The re-ID preset",
        "market",
        {
            "gluon_reid": "ours:no_worker",
            BASELINE: "ours:no_worker",
            "OpenCV": "opencv_chains:preset",
            "kornia-rs": "kornia_chains:preset",
            "TurboLoader": "turboloader_chains:preset",
            "torchvision": "torch_peers:preset",
            "GluonCV": "mxnet_peers:gluoncv_preset",
            "DALI": "dali_chains:preset",
        },
        rounds=7,
    ),
    "strong": Job(
        "The strong re-ID preset",
        "market",
        {"gluon_reid": "ours:strong", BASELINE: "ours:strong"},
        rounds=9,
    ),
    "boxes": Job(
        "The detection preset",
        "coco",
        {"gluon_reid": "ours:detection_preset", BASELINE: "ours:detection_preset"},
        rounds=7,
    ),
    "reid": Job(
        "Re-ID on two cores",
        "market",
        {
            "gluon_reid": "ours:jpeg",
            BASELINE: "ours:jpeg",
            "gluon_reid, NumPy": "ours:numpy_arrays",
            "gluon_reid, PyTorch": "ours:torch_arrays",
            "gluon_reid, uint8": "ours:uint8",
            "gluon_reid, decoded pack": "ours:decoded_pack",
            "gluon_reid, stock loader": "ours:stock_loader",
            "GluonCV": "mxnet_peers:gluoncv",
            "ImageRecordIter": "mxnet_peers:record_iter",
            "torchvision": "torch_peers:torchvision",
            "DALI": "dali_peers:reid",
            "FFCV, JPEG": "torch_peers:ffcv_jpeg",
            "FFCV, raw": "torch_peers:ffcv_raw",
        },
        one_thread=False,
        rounds=7,
    ),
    "scaling": Job(
        "A second worker",
        "market",
        {
            "gluon_reid, one thread": "ours:one_worker",
            "gluon_reid, two threads": "ours:threads",
            "gluon_reid, one process": "ours:one_process",
            "gluon_reid, two processes": "ours:processes",
        },
        one_thread=False,
        rounds=7,
    ),
    "detection": Job(
        "Detection on two cores",
        "coco",
        {
            "gluon_reid": "ours:detection",
            "GluonCV": "mxnet_peers:gluoncv_detection",
            "DALI": "dali_peers:detection",
        },
        one_thread=False,
        rounds=7,
    ),
    "orders": Job(
        "The re-ID preset, reordered and with a user's step",
        "market",
        {
            "gluon_reid": "ours:no_worker",
            "gluon_reid, slowest order": "our_chains:any_order",
            "gluon_reid, own step first": "our_chains:own_step_first",
            "gluon_reid, own step in the middle": "our_chains:own_step_in_the_middle",
            "gluon_reid, own step last": "our_chains:own_step_last",
        },
        rounds=7,
    ),
    "rotation": Job(
        "Jitter, rotation and erasing",
        "market",
        {
            "gluon_reid": "our_chains:rotation",
            "DALI": "dali_chains:rotation",
            "OpenCV": "opencv_chains:rotation",
        },
    ),
    "crop": Job(
        "Random resized crop to 224",
        "coco",
        {
            "gluon_reid": "our_chains:crop",
            "DALI": "dali_chains:crop",
            "OpenCV": "opencv_chains:crop",
            "Pillow": "pillow_chains:crop",
            "torchvision": "torch_peers:crop",
        },
    ),
    "photos": Job(
        "12 megapixels with EXIF to 256x128",
        "photos",
        {
            "gluon_reid": "our_chains:photos",
            "DALI": "dali_chains:photos",
            "OpenCV": "opencv_chains:photos",
            "Pillow": "pillow_chains:photos",
        },
    ),
    "short": Job(
        "Short side to 800",
        "coco",
        {
            "gluon_reid": "our_chains:short_side",
            "DALI": "dali_chains:short_side",
            "OpenCV": "opencv_chains:short_side",
        },
    ),
    "letterbox": Job(
        "Letterbox to 640 with jitter",
        "coco",
        {
            "gluon_reid": "our_chains:letterbox_with_jitter",
            "gluon_reid, no jitter": "our_chains:letterbox",
            "DALI": "dali_chains:letterbox_with_jitter",
            "OpenCV": "opencv_chains:letterbox_with_jitter",
        },
    ),
    "mosaic": Job(
        "Mosaic, affine and HSV at 640",
        "coco",
        {
            "gluon_reid": "our_chains:mosaic",
            "gluon_reid, decoded pack": "our_chains:mosaic_from_pack",
            "Ultralytics": "ultralytics_chains:from_files",
            "Ultralytics, RAM cache": "ultralytics_chains:from_ram",
        },
    ),
}
