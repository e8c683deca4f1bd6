"""The system calls that sandboxed code may not make, as a filter for the kernel."""

import errno
import platform
import struct

# Each machine's column in _DENIED_CALLS, and its AUDIT_ARCH value.
MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_DENIED_CALLS = {
    # RLIMIT_NPROC does not bind root, and each new process would get its own memory allowance.
    "clone": (56, 220),
    "clone3": (435, 435),
    "fork": (57, None),
    "vfork": (58, None),
    # These hold memory that RLIMIT_AS does not count.
    "io_uring_setup": (425, 425),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "msgget": (68, 186),
    "semget": (64, 190),
    "shmget": (29, 194),
    "socket": (41, 198),
    "socketpair": (53, 199),
    # These would reach a writable mount, the sandbox's init process and the user's keyring.
    "unshare": (272, 97),
    "ptrace": (101, 117),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
}


def seccomp_filter() -> bytes:
    """A classic BPF program that answers each denied system call with EPERM."""
    column, arch = MACHINES[platform.machine()]
    load = 0x20
    if_equal = 0x15
    if_at_least = 0x35
    answer = 0x06
    deny = (answer, 0, 0, 0x50000 | errno.EPERM)
    allow = (answer, 0, 0, 0x7FFF0000)
    # The 32-bit and x32 conventions number their calls differently, so both are denied whole.
    program = [(load, 0, 0, 4), (if_equal, 1, 0, arch), deny]
    program += [(load, 0, 0, 0), (if_at_least, 0, 1, 0x40000000), deny]
    for numbers in _DENIED_CALLS.values():
        if (number := numbers[column]) is not None:
            program += [(if_equal, 0, 1, number), deny]
    return b"".join(struct.pack("=HBBI", *step) for step in [*program, allow])
