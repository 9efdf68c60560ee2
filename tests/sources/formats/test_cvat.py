import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, read, rounded, write

CAT = '<box label="cat" occluded="0" xtl="80" ytl="40" xbr="120" ybr="60"{}></box>'
FIRST_FRAME = ' frame="0"'


def label(name, kind="any", parent=""):
    attribute = "<attributes><attribute><name>colour</name></attribute></attributes>"
    return (
        f"<label><name>{name}</name><type>{kind}</type>{attribute}<parent>{parent}</parent></label>"
    )


def export(body, labels=()):
    labels = labels or (label("dog"), label("cat"))
    meta = f"<meta><task><name>t</name><labels>{''.join(labels)}</labels></task></meta>"
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>{meta}\n{body}</annotations>'


def image(shapes, name="a.jpg", more=""):
    return f'<image id="0" name="{name}" width="200" height="100"{more}>{shapes}</image>\n'


@pytest.fixture
def dataset(tmp_path):
    def reading(shapes, *labels, **options):
        xml = export(image(shapes), labels)
        return read(write(tmp_path, {"images/a.jpg": None, "annotations.xml": xml}), **options)

    return reading


def test_classes_keep_the_tasks_order(dataset):
    found = dataset(CAT.format(""))
    assert (found.boxes, found.classes, found.causes) == ([BOX], ["cat"], [])
    assert found.catalog.names == ("dog", "cat")


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        (CAT.format(' rotation="90.00"'), [90, 30, 110, 70]),
        ('<polygon label="cat" points="80,40;120,45;100,60"/>', BOX),
        ('<ellipse label="cat" cx="100" cy="50" rx="10" ry="20" rotation="90"/>', BOX),
        (
            '<mask label="cat" rle="1, 2, 1, 2" left="8" top="4" width="3" height="2"/>',
            [9, 4, 11, 6],
        ),
        (  # as CVAT once wrote the same mask
            '<mask label="cat" rle="1, 2, 1, 2" left="8" top="4" width="2" height="1"/>',
            [9, 4, 11, 6],
        ),
    ],
)
def test_each_shape_gives_its_box(dataset, shape, box):
    found = dataset(shape)
    assert (found.boxes, found.causes) == ([box], [])


def test_a_box_turns_clockwise_about_its_centre(dataset):
    # cos 0.8 and sin 0.6 take the corner at (-20, -10) from the centre to (-10, -20).
    found = dataset(CAT.format(' rotation="36.8699"'))
    corners = [[90, 30], [122, 54], [110, 70], [78, 46]]
    assert rounded(found.labels.polygons[0][0]) == corners


def test_grouped_polygons_are_one_object(dataset):
    part = '<polygon label="cat" group_id="1" points="{0},40;{1},40;{1},60"/>'
    found = dataset(part.format(80, 90) + part.format(110, 120))
    assert (found.boxes, len(found.labels.polygons[0])) == ([BOX], 2)


def test_a_skeleton_gives_keypoints_in_its_labels_order(dataset):
    points = '<points label="right_eye" outside="0" occluded="1" points="120,60"/>'
    points += '<points label="left_eye" outside="0" occluded="0" points="80,40"/>'
    points += '<points label="nose" outside="1" occluded="0" points="5,5"/>'
    parts = [label(name, "points", "face") for name in ("nose", "left_eye", "right_eye")]
    found = dataset(
        f'<skeleton label="face">{points}</skeleton>', label("face", "skeleton"), *parts
    )
    assert (found.boxes, found.catalog.names) == ([BOX], ("face",))
    assert rounded(found.labels.keypoints) == [[[0, 0, 0], [80, 40, 2], [120, 60, 1]]]
    assert found.catalog.flip_idx == (0, 2, 1)


def test_shapes_that_are_no_objects_are_reported_and_cost_nothing(dataset):
    others = '<tag label="cat"/><polyline label="lane" points="1,1;9,9"/>'
    others += '<cuboid label="cat" group_id="1"/><points label="cat" points="90,50"/>'
    found = dataset(CAT.format(' group_id="1"') + others)
    assert (found.boxes, found.causes) == ([BOX], ["unread-annotation"] * 4)


@pytest.mark.parametrize(
    "shape",
    [
        '<polyline label="cat" points="1,1;9,9"/>',
        '<points label="cat" points="9,9"/>',
        '<cuboid label="dog"/>',
    ],
)
def test_an_object_that_is_not_read_leaves_its_image_out(tmp_path, shape):
    xml = export(image(CAT.format("")) + image(shape, "b.jpg"))
    found = read(write(tmp_path, {"a.jpg": None, "b.jpg": None, "set.xml": xml}))
    assert (found.catalog.train.paths, found.causes) == (["a.jpg"], ["unread-object"])


@pytest.mark.parametrize("order", [1, -1])
def test_a_rotated_box_and_its_polygon_are_one_object(dataset, order):
    part = '<polygon label="cat" group_id="1" points="90,{0};110,{0};100,{1}"/>'
    shapes = [CAT.format(' rotation="90" group_id="1"'), part.format(30, 45), part.format(70, 55)]
    found = dataset("".join(shapes[::order]))
    assert (found.boxes, len(found.labels.polygons[0])) == ([[90, 30, 110, 70]], 2)
    assert sorted(rounded(found.labels.corners[0])) == [[90, 30], [90, 70], [110, 30], [110, 70]]


def test_a_projects_subsets_are_its_splits(tmp_path):
    subsets = ("Train", "Validation", "Test")
    body = "".join(image(CAT.format(""), more=f' subset="{subset}"') for subset in subsets)
    files = {f"images/{subset}/a.jpg": None for subset in subsets}
    found = read(write(tmp_path, files | {"annotations.xml": export(body)}))
    assert found.catalog.train.paths == ["images/Train/a.jpg"]
    assert found.catalog.val.paths == ["images/Validation/a.jpg"]
    assert "test split" in found.problem("unused-images")["message"]


@pytest.mark.parametrize("as_tracks", [False, True])
def test_a_videos_frames_are_found_by_their_numbers(tmp_path, as_tracks):
    body = image(CAT.format(""), "frame_000000") + image("", "frame_000001")
    if as_tracks:
        boxes = CAT.format(' frame="0" outside="0"') + CAT.format(' frame="1" outside="1"')
        body = f'<track id="0" label="cat">{boxes.replace("label=", "source=")}</track>'
    files = {f"images/frame_00000{number}.PNG": None for number in (0, 1)}
    found = read(write(tmp_path, files | {"annotations.xml": export(body)}))
    assert (found.counts, found.classes, found.causes) == ({"train": (2, 1)}, ["cat"], [])


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (export(image(""))[:-9], "not valid XML"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotations><meta/></annotations>', "entities"),
        (export(image('<box label="cat" xtl="1"/>')), r"annotations\.xml:3: the <box> has no ytl"),
    ],
)
def test_a_broken_export_gets_its_cause(tmp_path, xml, message):
    with pytest.raises(PrepError, match=message):
        read(write(tmp_path, {"images/a.jpg": None, "annotations.xml": xml}))


def test_every_tasks_export_is_read_however_many_there_are(tmp_path):
    for number in range(70):
        files = {"images/a.jpg": None, "annotations.xml": export(image(CAT.format("")))}
        write(tmp_path / f"task_{number}", files)
    assert read(tmp_path).counts == {"train": (70, 70)}


def test_a_frame_with_no_ending_takes_that_of_its_file(tmp_path):
    xml = export(image(CAT.format(""), "frame_000000"))
    assert read(write(tmp_path, {"images/frame_000000.jpg": None, "a.xml": xml})).boxes == [BOX]


def test_frames_that_were_saved_smaller_than_the_video_scale_its_tracks(tmp_path):
    size = "<original_size><width>400</width><height>200</height></original_size></task>"
    xml = export(f"<track>{CAT.format(FIRST_FRAME)}</track>").replace("</task>", size)
    found = read(write(tmp_path, {"images/frame_000000.png": None, "annotations.xml": xml}))
    assert (found.boxes, found.causes) == ([[40, 20, 60, 30]], ["resized-image"])


def test_a_skeletons_track_ends_where_all_its_points_are_outside(tmp_path):
    points = '<points label="1" outside="{0}" points="80,40"/>'
    points += '<points label="2" outside="{0}" points="120,60"/>'
    track = "".join(f'<skeleton frame="{n}">{points.format(n)}</skeleton>' for n in (0, 1))
    files = {f"images/frame_00000{number}.png": None for number in (0, 1)}
    found = read(write(tmp_path, files | {"a.xml": export(f'<track label="cat">{track}</track>')}))
    assert (found.boxes, found.causes) == ([BOX], ["keypoint-order"])


def test_the_tracks_of_several_videos_are_refused(tmp_path):
    tracks = "".join(f'<track task_id="{n}">{CAT.format(FIRST_FRAME)}</track>' for n in (1, 2))
    with pytest.raises(PrepError, match="several videos"):
        read(write(tmp_path, {"images/frame_000000.png": None, "a.xml": export(tracks)}))


def test_a_tasks_own_subset_is_its_split_unless_its_folder_names_one(tmp_path):
    for folder, subset in {"1": "Train", "2": "Validation", "3": "Test", "val": "Train"}.items():
        xml = export(image(CAT.format(""))).replace("</task>", f"<subset>{subset}</subset></task>")
        write(tmp_path / folder, {"images/a.jpg": None, "annotations.xml": xml})
    found = read(tmp_path)
    assert found.catalog.train.paths == ["1/images/a.jpg"]
    assert found.catalog.val.paths == ["2/images/a.jpg", "val/images/a.jpg"]
    assert found.problem("unused-images")["file"].startswith("3/")


def skeleton(name, box, group):
    points = f'<skeleton label="{name}" group_id="{group}"><points label="1" points="90,5{group}"/>'
    return CAT.replace("cat", box).format(f' group_id="{group}"') + f"{points}</skeleton>"


@pytest.mark.parametrize(
    ("shapes", "classes"),
    [
        (skeleton("carp", "outline", 1) + skeleton("pike", "outline", 2), ["carp", "pike"]),
        (skeleton("carp", "outline", 1), ["carp"]),
        (skeleton("pose", "cat", 1) + skeleton("pose", "dog", 2), ["cat", "dog"]),
        (skeleton("pose", "cat", 1) + CAT.format(""), ["cat", "cat"]),
    ],
)
def test_a_skeleton_names_its_object_unless_its_box_says_more(dataset, shapes, classes):
    found = dataset(shapes)
    assert (found.classes, found.boxes) == (classes, [BOX] * len(classes))


@pytest.mark.parametrize("as_tracks", [False, True])
@pytest.mark.parametrize(
    ("shown", "saved", "used", "is_noted"),
    [
        (range(3), range(1, 4), [1, 2, 3], True),  # ffmpeg counts from 1
        (range(0, 5, 2), range(6), [0, 2, 4], False),
        (range(2, 5), range(1, 8), [3, 4, 5], True),
        (range(1, 4), range(1, 4), [1, 2, 3], False),
        (range(10, 15, 2), range(3), [0, 1, 2], True),  # only the task's frames were saved
    ],
)
def test_only_a_tasks_own_frames_are_used(tmp_path, shown, saved, used, is_noted, as_tracks):
    body = "".join(image(CAT.format("") * (n == shown[1]), f"frame_{n:06d}") for n in shown)
    if as_tracks:
        frame = f' frame="{shown[1]}"'
        body = f"<track>{CAT.format(frame)}</track>"
    meta = f"<start_frame>{shown[0]}</start_frame><stop_frame>{shown[-1]}</stop_frame>"
    meta += f"<frame_filter>step={shown.step}</frame_filter></task>"
    write(tmp_path, {f"images/frame_{n:06d}.jpg": None for n in saved})
    found = read(write(tmp_path, {"a.xml": export(body).replace("</task>", meta)}))
    assert found.catalog.train.paths == [f"images/frame_{n:06d}.jpg" for n in used]
    assert found.catalog.train.rows["objects"].tolist() == [0, 1, 0]
    assert ("not numbered as CVAT's" in str(found.report["problems"])) == is_noted


def test_a_track_beside_images_is_read(tmp_path):
    xml = export(f"{image('')}<track>{CAT.format(FIRST_FRAME)}</track>")
    assert read(write(tmp_path, {"images/a.jpg": None, "annotations.xml": xml})).boxes == [BOX]


def test_attributes_are_reported(dataset):
    found = dataset(CAT.format("").replace("</box>", '<attribute name="age">2</attribute></box>'))
    assert "'age'" in found.problem("unread-part")["message"]
