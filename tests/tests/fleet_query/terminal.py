"""Runs a program in a pseudo-terminal, and keeps its screen in a file: terminal.py <file> <program> <argument>..."""

import codecs
import fcntl
import os
import re
import struct
import subprocess
import sys
import termios

ROWS, COLUMNS = 30, 200
# A control sequence, an operating system command, another escape, or one character.
TOKEN = re.compile(r"\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\].*?(?:\x07|\x1b\\)|\x1b[ -/]*[0-Z\\^-~]|[^\x1b]", re.S)

path, command = sys.argv[1], sys.argv[2:]
ours, theirs = os.openpty()
fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
# As its controlling terminal, so that the program gets a SIGHUP when this one ends.
subprocess.Popen(
    command,
    stdin=theirs,
    stdout=theirs,
    stderr=theirs,
    start_new_session=True,
    preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
)
os.close(theirs)

cells, row, column, unread = {}, 0, 0, ""
decoder = codecs.getincrementaldecoder("utf-8")("replace")
while data := os.read(ours, 65536):
    unread, position = unread + decoder.decode(data), 0
    while token := TOKEN.match(unread, position):
        position = token.end()
        if token[2] == "H":
            row, column = (int(number or 1) - 1 for number in (token[1] + ";").split(";")[:2])
        elif token[2] == "J":
            cells.clear()
        elif token[0] == "\n":
            row, column = row + 1, 0
        elif token[0] >= " ":
            cells[row, column] = token[0]
            column += 1
    unread = unread[position:]
    with open(path + ".new", "w", encoding="utf-8") as file:
        file.writelines("".join(cells.get((y, x), " ") for x in range(COLUMNS)) + "\n" for y in range(ROWS))
    os.replace(path + ".new", path)
