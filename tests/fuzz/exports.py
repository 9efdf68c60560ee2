"""Small, sound files with every kind of shape, for the fuzzer to start from."""

import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from tests.sources.formats import test_cvat as cvat
from tests.sources.formats import test_label_studio as studio
from tests.sources.formats import test_labelme as labelme
from tests.sources.formats.test_hugging_face import CARD, FEATURES
from tests.sources.support import coco, picture

HUB_CARD = CARD
CSV = "split,filename,width,height,class,xmin,ymin,xmax,ymax\ntrain,a.jpg,200,100,cat,8,4,12,60\n"
CSV_SIZES = "image,label,x_center,y_center,w,h,iscrowd\na,1,0.5,0.5,0.2,0.2,0\n"
OBJECTS = {"bbox": [[80, 40, 40, 20]], "category": [1], "area": [800], "keypoints": [[9, 9, 2]]}
IMAGEFOLDER = json.dumps({"file_name": "a.jpg", "width": 200, "height": 100, "objects": OBJECTS})
IMAGEFOLDER_CSV = f'file_name,objects\na.jpg,"{OBJECTS}"\n'
COCO_MASKS = json.dumps(
    coco(
        [
            {"segmentation": {"size": [4, 5], "counts": "52200003"}, "bbox": []},
            {"segmentation": {"size": [4, 5], "counts": [5, 2, 2, 2, 9]}, "iscrowd": 1},
            {"attributes": {"occluded": False, "rotation": 30}},
        ]
    )
).replace('"annotations": [', '"annotations": [{"image_id": 1, "segments_info": [{"bbox": []}]}, ')
CVAT = cvat.export(
    cvat.image(
        cvat.CAT.format(' rotation="30" group_id="1"')
        + '<polygon label="cat" points="80,40;120,45;100,60"/>'
        + '<ellipse label="cat" cx="100" cy="50" rx="10" ry="20"/>'
        + '<mask label="cat" rle="1, 2, 1, 2" left="8" top="4" width="3" height="2"/>'
        + '<skeleton label="dog"><points label="1" outside="0" points="9,9"/></skeleton>'
    )
    + '<track label="cat"><box frame="0" outside="0"/></track>',
    [cvat.label("cat")],
)
LABEL_STUDIO = json.dumps(
    [
        studio.task(
            studio.region("rectanglelabels", x=4, y=4, width=20, height=20, rotation=9),
            studio.region("polygonlabels", id="p", points=[[40, 40], [60, 45], [50, 60]]),
            studio.region("brushlabels", id="b", rle=studio.BRUSH),
            studio.region("keypointlabels", id="k", x=9, y=9) | {"parentID": "r"},
            studio.region(
                "vectorlabels", id="v", closed=True, vertices=[{"x": 1, "y": 2, "id": 1}]
            ),
            studio.region("bitmasklabels", id="m", imageDataURL=labelme.mask(2, 2)),
            {"type": "relation", "from_id": "k", "to_id": "p"},
            image="/data/local-files/?d=a.jpg",
        )
    ]
)
LABEL_STUDIO_MIN = json.dumps([studio.flat(box=[studio.PLACE], label=[studio.CAT["value"]])])
LABEL_STUDIO_CSV = (
    f'annotation_id,annotator,id,image,label\n1,1,7,a.jpg,"{[studio.CAT["value"]]}"\n'
)
LABELME = json.dumps(
    labelme.document(
        labelme.shape("rectangle", [[120, 60], [80, 40]], group=1),
        labelme.shape("polygon", [[80, 40], [120, 45], [100, 60]], group=1),
        labelme.shape("circle", [[100, 50], [103, 54]], "__ignore__"),
        labelme.shape("mask", [[8, 4], [9, 5]], mask=labelme.mask(2, 2)),
        labelme.shape("point", [[90, 45]], "nose", 1),
    )
)


def parquet():
    row = {"image": {"bytes": picture(16, 16), "path": "a.jpg"}, "width": 200, "height": 100}
    table = pa.Table.from_pylist([row | {"objects": OBJECTS}])
    file = io.BytesIO()
    with pq.ParquetWriter(file, table.schema, compression="none", store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"huggingface": json.dumps(FEATURES)})
    return file.getvalue()


def archive():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as packed:
        packed.writestr("images/a.jpg", "a picture")
        packed.writestr("../labels/é.txt", "0 0.5 0.5 0.2 0.2\n" * 3, zipfile.ZIP_DEFLATED)
        packed.writestr("b", "bzip2", zipfile.ZIP_BZIP2)
        packed.writestr("c", "LZMA", zipfile.ZIP_LZMA)
    return file.getvalue()
