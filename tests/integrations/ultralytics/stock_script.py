"""A script as Ultralytics' manual has them. Only its import is changed."""

import json
from pathlib import Path

from prep.integrations.ultralytics import YOLO


def interrupt(trainer):
    if trainer.epoch == 1:
        raise KeyboardInterrupt


def main(model_file, data, project):
    usual = {"imgsz": 64, "batch": 8, "project": project, "plots": False}
    model = YOLO(model_file)
    model.add_callback("on_train_batch_end", interrupt)
    try:
        model.train(data=data, epochs=2, degrees=10, close_mosaic=1, **usual)
    except KeyboardInterrupt:
        model = YOLO(model.trainer.last)
    model.train(resume=True)
    metrics = model.val(project=project)
    exported = model.export(format="onnx", quantize=8)
    exported_metrics = YOLO(exported).val(data=data, project=project, plots=False)
    YOLO(model_file).tune(data=data, epochs=1, iterations=1, **usual)
    return {
        "epochs": model.trainer.read_results_csv()["epoch"],
        "objects": [int(each.nt_per_class.sum()) for each in (metrics, exported_metrics)],
        "exported": exported,
        "tuned": json.loads(Path(project, "tune/tune_results.ndjson").read_text()),
    }
