package nodeapi

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

// Encode leaves out the oldest trash and the smallest volumes, if that is what it takes to stay
// within limit. It writes one entry at a time: json.Marshal of the whole would take several times the memory.
func (i Inventory) Encode(limit int) string {
	volumes, leftovers := i.Volumes, i.Leftovers
	i.Version, i.Volumes, i.Leftovers, i.Omitted, i.OmittedLeftovers = formatVersion, nil, nil, len(volumes), len(leftovers)
	room := limit - len(marshal(i))

	var out strings.Builder
	out.Grow(min(limit, 80*len(volumes)+400*len(leftovers)+1024))
	out.WriteString(`{"leftovers":[`)
	for _, left := range rankLeftovers(leftovers) {
		if !addEntry(&out, room*3/4, i.OmittedLeftovers < len(leftovers), marshal(left)) {
			break
		}
		i.OmittedLeftovers--
	}
	out.WriteString(`],"volumes":{`)
	for _, v := range rankVolumes(volumes) {
		if !addEntry(&out, room-len("},"), i.Omitted < len(volumes), slices.Concat(marshal(v.name), []byte(":"), marshal(v.Usage))) {
			break
		}
		i.Omitted--
	}
	out.WriteString("},")
	out.Write(marshal(i)[len("{"):])
	return out.String()
}

// addEntry reports false if out would then be longer than limit.
func addEntry(out *strings.Builder, limit int, afterAnother bool, entry []byte) bool {
	if out.Len()+len(",")+len(entry) > limit {
		return false
	}
	if afterAnother {
		out.WriteByte(',')
	}
	out.Write(entry)
	return true
}

// rankLeftovers puts orphans first, and then the trash that came last.
func rankLeftovers(all []Leftover) []*Leftover {
	ranked := make([]*Leftover, len(all))
	for i := range all {
		ranked[i] = &all[i]
	}
	slices.SortFunc(ranked, func(a, b *Leftover) int {
		if a.Trashed() && b.Trashed() {
			return cmp.Or(b.Deleted.Compare(a.Deleted), NewestFirst(*a, *b))
		}
		return cmp.Or(a.Deleted.Compare(b.Deleted), NewestFirst(*a, *b))
	})
	return ranked
}

type namedUsage struct {
	name string
	Usage
}

// rankVolumes puts those with a problem first, and then the largest.
func rankVolumes(all map[string]Usage) []namedUsage {
	ranked := make([]namedUsage, 0, len(all))
	for name, usage := range all {
		ranked = append(ranked, namedUsage{name, usage})
	}
	slices.SortFunc(ranked, func(a, b namedUsage) int {
		return cmp.Or(cmp.Compare(b.Problem, a.Problem), cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.name, b.name))
	})
	return ranked
}

func marshal(value any) []byte {
	data, _ := json.Marshal(value) // strings and whole numbers cannot fail
	return data
}
