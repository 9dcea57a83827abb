import json


def case_file(folder, *cases):
    path = folder / "cases.jsonl"
    path.write_text("".join(json.dumps({"prompt": "Go"} | case) + "\n" for case in cases))
    return path


def wrong(result):
    return {mark.place: mark.got for mark in result.marks if not mark.right}
