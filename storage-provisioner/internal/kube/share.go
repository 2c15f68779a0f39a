package kube

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// poolSize is more than a small cluster has nodes, or usual sizes.
const poolSize = 32

// NewSharer returns a Trim for claims or PVs. Most of such an object's memory is in small maps and
// strings that many others have too, and since nothing in a cache may be changed, one copy will do.
func NewSharer() func(runtime.Object) {
	s := &sharer{}
	s.annotations.equal, s.labels.equal = maps.Equal[texts, texts], maps.Equal[texts, texts]
	s.finalizers.equal = slices.Equal[[]string]
	s.sizes.equal = func(a, b v1.ResourceList) bool { return maps.EqualFunc(a, b, sameSpelling) }
	s.affinities.equal = func(a, b *v1.VolumeNodeAffinity) bool { return reflect.DeepEqual(a, b) }
	s.modes.equal = slices.Equal[[]v1.PersistentVolumeAccessMode]
	s.words.equal = func(a, b string) bool { return a == b }
	return s.trim
}

type texts = map[string]string

type sharer struct {
	mu                  sync.Mutex
	annotations, labels pool[texts]
	finalizers          pool[[]string]
	sizes               pool[v1.ResourceList]
	affinities          pool[*v1.VolumeNodeAffinity]
	modes               pool[[]v1.PersistentVolumeAccessMode]
	words               pool[string]
}

func (s *sharer) trim(obj runtime.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch o := obj.(type) {
	case *v1.PersistentVolumeClaim:
		s.shareMetadata(&o.ObjectMeta)
		s.sizes.share(&o.Spec.Resources.Requests)
		s.sizes.share(&o.Status.Capacity)
		s.modes.share(&o.Spec.AccessModes)
		s.modes.share(&o.Status.AccessModes)
		s.shareWords(&o.Namespace, o.Spec.StorageClassName, (*string)(o.Spec.VolumeMode), (*string)(&o.Status.Phase))
	case *v1.PersistentVolume:
		s.shareMetadata(&o.ObjectMeta)
		s.sizes.share(&o.Spec.Capacity)
		s.affinities.share(&o.Spec.NodeAffinity)
		s.modes.share(&o.Spec.AccessModes)
		s.shareWords(&o.Spec.StorageClassName, (*string)(o.Spec.VolumeMode), (*string)(&o.Spec.PersistentVolumeReclaimPolicy), (*string)(&o.Status.Phase))
		if ref := o.Spec.ClaimRef; ref != nil {
			s.shareWords(&ref.APIVersion, &ref.Kind, &ref.Namespace)
		}
	}
}

func (s *sharer) shareWords(words ...*string) {
	for _, word := range words {
		if word != nil {
			s.words.share(word)
		}
	}
}

func (s *sharer) shareMetadata(meta *metav1.ObjectMeta) {
	meta.Finalizers = slices.Clip(meta.Finalizers)
	s.finalizers.share(&meta.Finalizers)
	s.shareTexts(&s.labels, &meta.Labels)
	s.shareTexts(&s.annotations, &meta.Annotations)
}

// shareTexts shares at least the keys of a map that is like no other.
func (s *sharer) shareTexts(p *pool[texts], value *texts) {
	if p.find(value) || len(*value) == 0 {
		return
	}
	rebuilt := make(texts, len(*value))
	for key, text := range *value {
		s.words.share(&key)
		rebuilt[key] = text
	}
	*value = rebuilt
	p.add(rebuilt)
}

func sameSpelling(a, b resource.Quantity) bool { return a.Format == b.Format && a.Cmp(b) == 0 }

// pool remembers the last few distinct values.
type pool[T any] struct {
	equal  func(a, b T) bool
	recent []T
}

func (p *pool[T]) share(value *T) {
	if !p.find(value) {
		p.add(*value)
	}
}

// find replaces a value with its equal, if that is known.
func (p *pool[T]) find(value *T) bool {
	i := slices.IndexFunc(p.recent, func(known T) bool { return p.equal(known, *value) })
	if i >= 0 {
		*value = p.recent[i]
	}
	return i >= 0
}

func (p *pool[T]) add(value T) {
	p.recent = slices.Insert(p.recent[:min(len(p.recent), poolSize-1)], 0, value)
}
