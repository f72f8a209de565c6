"""The frame: the int64 words from which a program's tasks read their addresses and sizes.

A buffer has two words, its address and its length. So has a size: its value, and the capacity for which memory is
planned. A task is `function(frame, slots, part, parts, thread)`, where `slots` says which words are its own. Called
with no parts, it returns its work in rough nanoseconds.
"""

FAULT = 0  # the word in which a task says why the program must stop: the code of a failed check, or one of these
OUT_OF_ROOM = -1  # a size that a routine found is past its capacity
OUT_OF_BOUNDS = -(2**62)  # checked mode has stopped an access
FIRST_SLOT = 8  # the fault has a cache line to itself

PARTS_PER_THREAD = 8  # the most that a task is split into, so that threads finish together
