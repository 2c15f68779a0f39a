//go:build linux

package main

import (
	"path/filepath"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/kubernetes/pkg/volume"
	"k8s.io/kubernetes/pkg/volume/util/hostutil"
	"k8s.io/mount-utils"
)

const kubeletDir = "/var/lib/kubelet"

// host has the few methods that the plugins call on a kubelet, with the kubelet's paths. Any other panics.
type host struct {
	volume.VolumeHost
	volume.KubeletVolumeHost
}

func (host) GetMounter() mount.Interface            { return mount.NewWithoutSystemd("") }
func (host) GetHostUtil() hostutil.HostUtils        { return hostutil.NewHostUtil() }
func (host) GetEventRecorder() record.EventRecorder { return &record.FakeRecorder{} }
func (host) GetPodsDir() string                     { return filepath.Join(kubeletDir, "pods") }
func (host) GetPluginDir(plugin string) string      { return filepath.Join(kubeletDir, "plugins", plugin) }

func (h host) GetVolumeDevicePluginDir(plugin string) string {
	return filepath.Join(h.GetPluginDir(plugin), "volumeDevices")
}

func (h host) GetPodVolumeDir(pod types.UID, plugin, name string) string {
	return filepath.Join(h.GetPodsDir(), string(pod), "volumes", plugin, name)
}

func (h host) GetPodVolumeDeviceDir(pod types.UID, plugin string) string {
	return filepath.Join(h.GetPodsDir(), string(pod), "volumeDevices", plugin)
}
