needs = {"core": [], "net": ["core"], "cli": ["net"]}
found = set()
pending = ["cli"]
while pending:
    name = pending.pop()
    found.add(name)
    pending.extend(needs[name])
artifacts = {}
for name in found:
    artifacts[name] = [artifacts[other] for other in needs[name]]
