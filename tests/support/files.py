import textwrap


def write_files(folder, files):
    """Lay out a project from {relative path: text or bytes}. A name that ends in "/" is an empty folder."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            path.mkdir(exist_ok=True)
        else:
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return folder
