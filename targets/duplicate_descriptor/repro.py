"""Bug: whichever extension comes second registers common.proto again, and aborts."""

import json

import billing
import shipping

print(json.dumps([billing.files(), shipping.files()]))
