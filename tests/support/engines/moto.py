"""A moto server. Nothing boots there, so this runs each new instance's own user data."""

import base64
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3

from tests.support.box import until
from tests.support.components import free_port
from tests.support.engines import Engine, end_tree, listens
from tests.support.sshd import find_sshd

# It has its image's host key at first. Its user data waits for as long as `held` exists.
_BOOT = """
PATH=$PATH:/usr/sbin; cp -a /etc $INSTANCE.etc; mount --bind $INSTANCE.etc /etc
mount -t tmpfs -o mode=755 home /home; systemctl restart ssh
while [ -e held ]; do sleep 0.1; done; "$@"
"""
_SYSTEMCTL = """#!/bin/sh
[ "$*" = "restart ssh" ] || exit 5
if [ -e /home/pid ]; then
    kill $(cat /home/pid)
    while [ -e /home/pid ]; do sleep 0.05; done
fi
exec $SSHD -o ListenAddress=$ADDRESS -o PidFile=/home/pid -o UsePAM=no
"""


class Moto(Engine):
    def start(self):
        port, self.booted, self.has_spot_notice = free_port(), {}, False
        self.env = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_CONFIG_FILE": "/dev/null",
        }
        checks = {"MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION": "true"}
        self.spawn(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port, env=checks)
        until(lambda: listens(port))
        session = boto3.Session("dummy", "dummy", region_name="us-east-1")
        self.ec2 = session.client("ec2", endpoint_url=self.env["AWS_ENDPOINT_URL"])
        self.ami = self.ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
        self.settings = {
            "provider": "ec2",
            "credentials": {"access_key_id": "dummy", "secret_access_key": "dummy"},
            "ec2": {"region": "us-east-1", "ami": self.ami, "instance_type": "g5.xlarge"},
        }
        poweroff = self.folder / "poweroff"
        poweroff.write_text(f'#!/bin/sh\ntouch "{self.folder}/$INSTANCE.off"\n')
        poweroff.chmod(0o755)
        self.node_env["PATH"] = f"{self.folder}:{sys.base_prefix}/bin:/usr/bin:/bin"
        self.own_url = self.node_env["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = self._serve_metadata()
        self.keep_doing(self._be_the_hardware)

    def instances(self, *states):
        groups = self.ec2.describe_instances()["Reservations"]
        found = (one for group in groups for one in group["Instances"])
        return [one for one in found if not states or one["State"]["Name"] in states]

    def leftovers(self):
        return [one["InstanceId"] for one in self.instances("pending", "running", "stopped")]

    def _be_the_hardware(self):
        for instance in self.instances():
            name = instance["InstanceId"]
            if instance["State"]["Name"] == "terminated":
                if name in self.booted:
                    end_tree(self.booted[name])
            elif name not in self.booted:
                self._boot(name)
            elif (self.folder / f"{name}.off").exists():
                self.ec2.terminate_instances(InstanceIds=[name])

    def _boot(self, name):
        data = self.ec2.describe_instance_attribute(InstanceId=name, Attribute="userData")
        if text := data["UserData"].get("Value"):
            (script := self.folder / name).write_bytes(base64.b64decode(text))
            script.chmod(0o700)
            own = {"INSTANCE": name, "TMPDIR": str(self.folder)}
            own["CUDA_VISIBLE_DEVICES"] = str(len(self.booted) % 4)
            command = self._with_sshd(name, own) if "sshd" in script.read_text() else []
            self.booted[name] = self.spawn(*command, "bash", script, env=own)

    def _with_sshd(self, name, variables):
        """A prefix that gives it an /etc and a /home of its own, and an sshd at its address."""
        [instance] = (one for one in self.instances() if one["InstanceId"] == name)
        address = variables["ADDRESS"] = instance["PublicIpAddress"]
        variables |= {"SSHD": find_sshd(), "STOKER_BOOKINGS_DIR": str(self.folder / "bookings")}
        subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)
        self.callback(subprocess.run, ["ip", "address", "delete", f"{address}/32", "dev", "lo"])
        (self.folder / "systemctl").write_text(_SYSTEMCTL)
        (self.folder / "systemctl").chmod(0o755)
        return ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec", _BOOT, "sh"]

    def _serve_metadata(self):
        moto = self

        class Handler(BaseHTTPRequestHandler):
            def do_PUT(self):
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nproof")

            def do_POST(self):
                """As SSM, since moto's lacks the parameter that names the current GPU image."""
                self.rfile.read(int(self.headers["Content-Length"]))
                answer = json.dumps({"Parameter": {"Value": moto.ami}})
                self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{answer}".encode())

            def do_GET(self):
                is_asked_well = self.headers["X-aws-ec2-metadata-token"] == "proof"
                is_due = moto.has_spot_notice and self.path.endswith("/spot/instance-action")
                status = (200 if is_due else 404) if is_asked_well else 401
                self.wfile.write(b"HTTP/1.0 %d -\r\n\r\n" % status)

        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"
