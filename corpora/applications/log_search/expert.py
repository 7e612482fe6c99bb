import mmap
import tempfile

file = tempfile.TemporaryFile(buffering=0)
file.write(b"INFO request served")
view = mmap.mmap(file.fileno(), 0)
file.truncate(0)
view.find(b"ERROR")
