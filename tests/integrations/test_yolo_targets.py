import subprocess
import sys

import numpy as np

from prep.integrations.yolo_targets import YoloTargets, paint_masks
from prep.samples.collate import BatchLabels


def test_masks_join_parts_and_count_past_255_objects():
    def square(x, y, side):
        return np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.int32) * (side - 1) + np.int32([x, y])

    outlines = [[square(4 * (n % 20), 4 * (n // 20), 4)] for n in range(300)]
    outlines.append([square(0, 64, 12), square(8, 64, 12)])
    images, classes = np.zeros(301, np.intp), np.arange(301, dtype=np.float32)
    masks = paint_masks(outlines, images, classes, (1, 80, 80), ratio=4, overlap=True)
    assert masks.order.tolist() == [300, *range(300)]
    assert masks.objects[0, :15].ravel().tolist() == list(range(2, 302))
    assert (masks.objects[0, 16:19, :5] == 1).all()
    assert (masks.objects == 1).sum() == 15
    assert masks.classes[0, :15].ravel().tolist() == list(range(300))


def test_a_box_stands_in_for_a_polygon_that_augmentation_has_lost():
    targets = np.array([[5, 3, 0.25, 0.5, 0.25, 0.5]], np.float32)
    labels = BatchLabels(images=range(5, 6), width=64, height=32, paths=["a.jpg"], targets=targets)
    expected = np.zeros((1, 8, 16), np.uint8)
    expected[0, 2:6, 2:6] = 1
    assert np.array_equal(YoloTargets(task="segment", stride=32)(labels)["masks"], expected)


def test_workers_need_no_torch_for_it():
    code = "import sys, prep.integrations.yolo_targets; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
