"""A sample of several files is an archive of their folder."""

import tarfile


def pack(folder, archive):
    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        assert bytes(folder) not in path.read_bytes(), f"{path} names its folder"
    with tarfile.open(archive, "w:xz") as packed:
        for path in sorted(folder.iterdir()):
            if not path.name.endswith(("-lock", "-shm")):
                packed.add(path, path.name, filter=anonymous)


def unpack(archive, folder):
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    return folder
