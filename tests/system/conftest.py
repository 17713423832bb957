from ..rig.docker import _host_daemon, controller_docker, host_docker, podman  # noqa: F401
from ..rig.new_docker import _new_host_daemon, new_controller, new_host  # noqa: F401
from ..rig.provisioning import site  # noqa: F401
