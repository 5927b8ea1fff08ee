"""A stand-in for macOS: on PYTHONPATH, it hides what only Linux has from a real Python."""

import _socket
import errno
import fcntl
import os
import resource
import select
import signal
import socket
import sys
import sysconfig
import urllib.request  # noqa: F401 - on macOS this would load a module that is not here

_ONLY_LINUX = {
    (socket, _socket): "TCP_KEEPIDLE TCP_USER_TIMEOUT SO_PEERCRED SOCK_CLOEXEC",
    (os,): "O_PATH O_TMPFILE O_NOATIME O_DIRECT memfd_create eventfd pidfd_open pipe2 fdatasync "
    "sched_getaffinity sched_setaffinity sched_getscheduler posix_fadvise posix_fallocate "
    "getxattr setxattr listxattr getresuid setresuid splice copy_file_range",
    (select,): "epoll",
    (resource,): "prlimit RLIMIT_NICE RLIMIT_RTPRIO",
    (signal,): "SIGRTMIN SIGPWR pidfd_send_signal sigtimedwait sigwaitinfo",
    (fcntl,): "F_OFD_GETLK F_OFD_SETLK F_SETPIPE_SZ",
}


def _refuse_linux(event, arguments):
    is_path = event in ("open", "os.listdir", "os.scandir")
    if is_path and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])
    if event == "fcntl.fcntl" and arguments[1] == fcntl.F_GETLK:
        raise AssertionError("struct flock is laid out otherwise here")


for modules, names in _ONLY_LINUX.items():
    for module in modules:
        for name in names.split():
            vars(module).pop(name, None)
for name in ("selectors", "tempfile"):  # These have already looked for what is now hidden.
    sys.modules.pop(name, None)
sysconfig.get_config_vars()  # They are in a file that is named for the platform.
sys.platform = "darwin"
sys.addaudithook(_refuse_linux)
