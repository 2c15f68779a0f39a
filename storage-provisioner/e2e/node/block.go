//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/kubernetes/pkg/volume"
	"k8s.io/kubernetes/pkg/volume/util"
	"k8s.io/kubernetes/pkg/volume/util/volumepathhandler"
)

const loopControl = "/dev/loop-control"

// mapper also returns the folder in which the kubelet keeps the device for all its pods.
func (v podVolume) mapper() (volume.CustomBlockVolumeMapper, string, error) {
	plugin, ok := v.plugin.(volume.BlockVolumePlugin)
	if !ok {
		return nil, "", fmt.Errorf("%s has no block volumes", v.plugin.GetPluginName())
	}
	mapper, err := plugin.NewBlockVolumeMapper(v.spec, v.pod)
	if err != nil {
		return nil, "", err
	}
	globalDir, err := mapper.GetGlobalMapPath(v.spec)
	return mapper.(volume.CustomBlockVolumeMapper), globalDir, err
}

func (v podVolume) mapDevice() error {
	mapper, globalDir, err := v.mapper()
	if err != nil {
		return err
	}
	if _, err := mapper.SetUpDevice(); err != nil {
		return err
	}
	device, err := mapper.MapPodDevice()
	if err != nil {
		return err
	}
	if device, err = (host{}).GetHostUtil().EvalHostSymlinks(device); err != nil {
		return err
	}
	podDir, name := mapper.GetPodDeviceMapPath()
	// Another process may take the free loop device first. The kubelet tries again too.
	for range 10 {
		if err := makeFreeLoopNode(); err != nil {
			return err
		}
		err = util.MapBlockVolume(volumepathhandler.NewBlockVolumePathHandler(), device, globalDir, podDir, name,
			v.pod.UID)
		if err == nil {
			fmt.Println(filepath.Join(podDir, name))
			return nil
		}
		if !strings.Contains(err.Error(), "losetup") { // the package flattens its errors to text
			break
		}
	}
	return err
}

func (v podVolume) unmapDevice() error {
	mapper, globalDir, err := v.mapper()
	if err != nil {
		return err
	}
	podDir, name := mapper.GetPodDeviceMapPath()
	return util.UnmapBlockVolume(volumepathhandler.NewBlockVolumePathHandler(), globalDir, podDir, name, v.pod.UID)
}

// makeFreeLoopNode does what devtmpfs would. The kubelet holds each mapped device by a loop device
// of its own, and losetup fails when the next free one has no node in /dev.
func makeFreeLoopNode() error {
	control, err := os.Open(loopControl)
	if err != nil {
		return err
	}
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err := errors.Join(err, control.Close()); err != nil {
		return fmt.Errorf("finding a free loop device: %w", err)
	}
	numbers, err := os.ReadFile(fmt.Sprintf("/sys/block/loop%d/dev", number))
	if err != nil {
		return err
	}
	var major, minor uint32
	if _, err := fmt.Sscanf(string(numbers), "%d:%d", &major, &minor); err != nil {
		return err
	}
	if err := makeDevice(fmt.Sprint("/dev/loop", number), unix.S_IFBLK|0o600, unix.Mkdev(major, minor)); !errors.Is(err,
		os.ErrExist) {
		return err
	}
	return nil
}
