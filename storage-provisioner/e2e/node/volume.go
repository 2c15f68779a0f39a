//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/volume"
	"k8s.io/kubernetes/pkg/volume/hostpath"
	"k8s.io/kubernetes/pkg/volume/local"
	"k8s.io/utils/ptr"
)

// podVolume is a PV as one pod uses it. Its methods make the calls that the kubelet's operation generator makes.
type podVolume struct {
	pod    *v1.Pod
	spec   *volume.Spec
	plugin volume.VolumePlugin
}

func withVolume(podJSON, pvJSON string, act func(podVolume) error) error {
	pod, pv := &v1.Pod{}, &v1.PersistentVolume{}
	if err := errors.Join(requireNode(), json.Unmarshal([]byte(podJSON), pod),
		json.Unmarshal([]byte(pvJSON), pv)); err != nil {
		return err
	}
	i := slices.IndexFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
		return v.PersistentVolumeClaim != nil && pv.Spec.ClaimRef != nil &&
			v.PersistentVolumeClaim.ClaimName == pv.Spec.ClaimRef.Name
	})
	if i < 0 {
		return fmt.Errorf("the pod %s does not use the claim of %s", pod.Name, pv.Name)
	}
	spec := volume.NewSpecFromPersistentVolume(pv, pod.Spec.Volumes[i].PersistentVolumeClaim.ReadOnly)
	for _, plugin := range append(local.ProbeVolumePlugins(), hostpath.ProbeVolumePlugins(volume.VolumeConfig{})...) {
		if plugin.CanSupport(spec) {
			if err := plugin.Init(host{}); err != nil {
				return err
			}
			return act(podVolume{pod, spec, plugin})
		}
	}
	return fmt.Errorf("%s is neither a local nor a hostPath PV", pv.Name)
}

func (v podVolume) isBlock() bool {
	return ptr.Deref(v.spec.PersistentVolume.Spec.VolumeMode, "") == v1.PersistentVolumeBlock
}

// setUp prints the path that the kubelet would hand to the container runtime.
func (v podVolume) setUp() error {
	if v.isBlock() {
		return v.mapDevice()
	}
	mounter, err := v.plugin.NewMounter(v.spec, v.pod)
	if err != nil {
		return err
	}
	security := ptr.Deref(v.pod.Spec.SecurityContext, v1.PodSecurityContext{})
	args := volume.MounterArgs{
		FsGroup: security.FSGroup, FSGroupChangePolicy: security.FSGroupChangePolicy,
		Recorder: host{}.GetEventRecorder(),
	}
	if err := mounter.SetUp(args); err != nil {
		return err
	}
	fmt.Println(mounter.GetPath())
	return nil
}

func (v podVolume) tearDown() error {
	if v.isBlock() {
		return v.unmapDevice()
	}
	unmounter, err := v.plugin.NewUnmounter(v.spec.Name(), v.pod.UID)
	if err != nil {
		return err
	}
	return unmounter.TearDown()
}
