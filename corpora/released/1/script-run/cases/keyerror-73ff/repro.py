import json
import os


def setting(name):
    return {"fast": 1}[name]


print(json.dumps(setting(os.environ.get("MODE", "fast"))))
