"""A stand-in for the parts of amdsmi 6.2 to 7.0 that Stoker calls. HIP has its cards reversed."""

from enum import IntEnum

AmdSmiTemperatureType = IntEnum("AmdSmiTemperatureType", "EDGE HOTSPOT")
AmdSmiTemperatureMetric = IntEnum("AmdSmiTemperatureMetric", "CURRENT")


class AmdSmiException(Exception):
    pass


class AmdSmiLibraryException(AmdSmiException):
    def get_error_code(self):
        return self.args[0]


def amdsmi_init():
    pass


def amdsmi_get_processor_handles():
    return [0, 1]


def amdsmi_get_gpu_driver_info(card):
    return {"driver_name": "amdgpu", "driver_version": "6.14.14"}


def amdsmi_get_gpu_device_uuid(card):
    return f"0000000{card}-amd"


def amdsmi_get_gpu_device_bdf(card):
    return f"0000:0{card}:00.0"


def amdsmi_get_gpu_asic_info(card):
    return {"market_name": "AMD Instinct MI300X"}


def amdsmi_get_gpu_enumeration_info(card):
    return {"hip_id": 1 - card}


def amdsmi_get_gpu_kfd_info(card):
    return {"node_id": 5 - card}


def amdsmi_get_gpu_vram_usage(card):
    return {"vram_total": 196592, "vram_used": 283}


def amdsmi_get_gpu_activity(card):
    return {"gfx_activity": "N/A" if card else 0, "umc_activity": 0}


def amdsmi_get_gpu_process_list(card):
    return []


def amdsmi_get_power_info(card):
    return {"current_socket_power": 140, "average_socket_power": "N/A"}


def amdsmi_get_temp_metric(card, sensor, metric):
    if sensor == AmdSmiTemperatureType.EDGE:
        raise AmdSmiLibraryException(2)
    return 41


def amdsmi_topo_get_link_type(a, b):
    return {"hops": 1, "type": 2}  # XGMI. PCIe is 1.
