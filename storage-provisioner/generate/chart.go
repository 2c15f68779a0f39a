package main

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// The chart's objects are made with a placeholder for each option. Each placeholder then becomes a Helm expression.

// placeholders are the options with which the chart's objects are made, before the optional parts are turned on.
var placeholders = manifest.Options{
	Image: "$image", Namespaces: protocol.AgentsIn("$namespace"), Roots: []string{"$root"},
	Listen: "$listen:9810", TrashRetention: "$trashRetention",
	Setup: volume.Setup{
		AlsoServe: []string{"$alsoServe"}, LocalPathNamespaces: []string{"$localPathNamespace"},
		ClassRoots: map[string]string{"$className": "$classRoot"}, VolumeSnapshots: true,
	},
}

// values gives each placeholder its expression. An argument, a mount or a volume that has the placeholder is also put
// in the block, which repeats it or leaves it out.
var values = []struct{ placeholder, expression, block string }{
	{"$namespace", "$.Release.Namespace", ""},
	{"$image", "$.Values.image", ""},
	{"$root", "clean $root", "range $index, $root := $roots"},
	{"$alsoServe", ".", "range .Values.alsoServe"},
	{"$localPathNamespace", ".", "range .Values.localPathNamespaces"},
	{"$className", "$name", "range $name, $root := .Values.classRoots"},
	{"$classRoot", "clean $root", ""},
	{"$sharedMount", `include "storage-provisioner.sharedMount" .`, "with .Values.sharedRoot"},
	{"$sharedRoot", "clean .", "with .Values.sharedRoot"},
	{"--volume-snapshots", `"--volume-snapshots"`, "if .Values.volumeSnapshots"},
	{"$listen:9810", ".", "with .Values.listen"},
	// The number 0 is a setting too, and a template would take it for false.
	{"$trashRetention", ".", `with get .Values "trashRetention" | toString`},
}

// chart returns the template of all objects but the classes. For those it defines the data that classes.yaml needs.
func chart() string {
	shared, sized := placeholders, placeholders
	shared.SharedRoot = "$sharedRoot"
	sized.SharedRoot, sized.SizedVolumes = shared.SharedRoot, true

	var objects string
	classes := map[string]any{}
	for _, object := range manifest.Objects(sized) {
		inShared := find(manifest.Objects(shared), object)
		switch kind := object.GetKind(); {
		case kind == "StorageClass":
			class := object.Object
			classes[object.GetName()] = map[string]any{
				"name": object.GetName(), "provisioner": class["provisioner"],
				"volumeBindingMode": class["volumeBindingMode"], "reclaimPolicy": class["reclaimPolicy"],
			}
		case kind == "DaemonSet":
			objects += inBlock("if .Values.sizedVolumes", document(object)+"{{- else }}\n"+document(inShared))
		case strings.HasPrefix(kind, manifest.PolicyKind):
			objects += inBlock(`if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version`, document(object))
		case object.GetName() == protocol.Name+"-snapshots":
			objects += inBlock("if .Values.volumeSnapshots", document(object))
		case inShared == nil:
			objects += inBlock("if .Values.sizedVolumes", document(object))
		case find(manifest.Objects(placeholders), object) == nil:
			objects += inBlock("if .Values.sharedRoot", document(object))
		default:
			objects += document(object)
		}
	}
	defaultRoot := fmt.Sprintf("{{- ternary %q %q .Values.minikube }}\n", volume.MinikubeRoot, volume.AddonRoot)
	sharedMount := fmt.Sprintf(
		"{{- $top := clean . | regexFind %q }}\n{{- regexMatch %q $top | ternary . $top | clean }}\n",
		manifest.TopDirectory, manifest.SystemDirectory)
	return "{{- /* " + notice + " */}}\n" +
		inBlock(`define "storage-provisioner.defaultRoot"`, defaultRoot) +
		inBlock(`define "storage-provisioner.sharedMount"`, sharedMount) +
		inBlock(`define "storage-provisioner.classes"`, toYAML(classes)) +
		`{{- $roots := include "storage-provisioner.roots" . | fromJsonArray }}` + "\n" +
		"{{- $root := first $roots }}\n" + objects
}

// inBlock puts whole lines in a block of the template, unless block is "".
func inBlock(block, lines string) string {
	if block == "" {
		return lines
	}
	return "{{- " + block + " }}\n" + lines + "{{- end }}\n"
}

// hole is a part of an object that is not YAML until Helm has rendered it. It is marshalled as one word, which
// document replaces.
type hole struct{ block, text string }

var holeLine = regexp.MustCompile(`(?m)^(.*)hole-([0-9a-f]*)-([0-9a-f]+)\n`)

func (h hole) MarshalText() ([]byte, error) { //nolint:unparam // it implements encoding.TextMarshaler
	return fmt.Appendf(nil, "hole-%x-%x", h.block, h.text), nil
}

// document returns an object's template.
func document(object *manifest.Object) string {
	switch object.GetKind() {
	case "DaemonSet":
		cutPod(object)
	case manifest.PolicyKind:
		variables := object.Object["spec"].(map[string]any)["variables"].([]any)
		for i, list := range []string{
			`include "storage-provisioner.directories" .`, ".Values.alsoServe | default list | toJson",
		} {
			variables[i].(map[string]any)["expression"] = hole{text: "{{ " + list + " | toJson }}"}
		}
	}
	return "---\n" + holeLine.ReplaceAllStringFunc(toYAML(cutStrings(object.Object)), func(line string) string {
		parts := holeLine.FindStringSubmatch(line)
		block, _ := hex.DecodeString(parts[2])
		text, _ := hex.DecodeString(parts[3])
		return inBlock(string(block), parts[1]+string(text)+"\n")
	})
}

// cutPod makes holes of the pod's lists, and of the fields for which only the chart has a value.
func cutPod(daemonSet *manifest.Object) {
	pod, container := manifest.PodOf(daemonSet)
	// The shared root's mount follows that of the one root. Its path is derived from the shared root.
	container["volumeMounts"].([]any)[1].(map[string]any)["mountPath"] = "$sharedMount"
	pod["volumes"].([]any)[1].(map[string]any)["hostPath"].(map[string]any)["path"] = "$sharedMount"
	for _, list := range []any{container["args"], container["volumeMounts"], pod["volumes"]} {
		for i, item := range list.([]any) {
			list.([]any)[i] = holeFor(item)
		}
	}
	ports := strings.ReplaceAll(toJSON(container["ports"]), fmt.Sprint(placeholders.Port()), " {{ . }}")
	container["ports"] = hole{`with include "storage-provisioner.port" . | atoi`, ports}
	container["resources"] = hole{"with .Values.resources", "{{ toJson . }}"}
	for _, field := range []string{"tolerations", "nodeSelector", "imagePullSecrets"} {
		pod[field] = hole{"with .Values." + field, "{{ toJson . }}"}
	}
	// With --reuse-values, the values are those of an earlier chart, which may lack the key.
	pod["priorityClassName"] = hole{
		fmt.Sprintf(`with hasKey .Values "priorityClassName" | ternary .Values.priorityClassName %q`,
			pod["priorityClassName"]),
		"{{ toJson . }}",
	}
	metadata := daemonSet.Object["spec"].(map[string]any)["template"].(map[string]any)["metadata"].(map[string]any)
	metadata["annotations"] = hole{"with .Values.podAnnotations", "{{ toJson . }}"}
	metadata["labels"] = hole{
		text: fmt.Sprintf("{{ .Values.podLabels | default dict | merge (fromJson %#q) | toJson }}",
			toJSON(metadata["labels"])),
	}
}

// cutStrings makes a hole without a block of each remaining string that has a placeholder.
func cutStrings(node any) any {
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			node[key] = cutStrings(value)
		}
	case []any:
		for i, item := range node {
			node[i] = cutStrings(item)
		}
	case string:
		if text := holeFor(node).text; text != toJSON(node) {
			return hole{text: text}
		}
	}
	return node
}

// holeFor writes a value as JSON, with expressions in place of its placeholders.
func holeFor(node any) (h hole) {
	text := toJSON(node)
	replacements := []string{
		`"root-0"`, `"root-{{ $index }}"`,
		`"HostToContainer"`, `"{{ if $.Values.noMountPropagation }}None{{ else }}HostToContainer{{ end }}"`,
	}
	for _, value := range values {
		if strings.Contains(text, value.placeholder) {
			h.block = cmp.Or(h.block, value.block)
		}
		// The package manifest doubles a dollar sign wherever Kubernetes would expand it.
		replacements = append(replacements,
			"$"+value.placeholder, "{{ "+value.expression+` | include "storage-provisioner.arg" }}`,
			value.placeholder, "{{ "+value.expression+` | include "storage-provisioner.text" }}`)
	}
	h.text = strings.NewReplacer(replacements...).Replace(text)
	return h
}

func toYAML(value any) string {
	data, err := yaml.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}
