"""Reads a real ad, and sends it to the collector with changes."""


def as_bytes(attributes, form="{} = {}\n"):
    text = "".join(form.format(*pair) for pair in attributes.items())
    return text.encode(errors="surrogateescape")


def advertise(pool, command, ads):
    (pool.dir / "ads").write_bytes(b"\n".join(map(as_bytes, ads)))
    pool.condor("condor_advertise", "-multiple", command, pool.dir / "ads")


def attributes_of(pool, node):
    lines = pool.condor("condor_status", "-l", node.name).stdout.strip().splitlines()
    return dict(line.split(" = ", 1) for line in lines)
