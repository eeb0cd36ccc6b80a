package client

import "strings"

// Tag returns a tag's name as the resource spells it, and its value. Azure ignores case in names.
func Tag(tags map[string]*string, name string) (spelling, value string) {
	for key, value := range tags {
		if strings.EqualFold(key, name) {
			return key, Value(value)
		}
	}
	return name, ""
}

// MergeTags sets the wanted tags, keeps all others, and reports whether anything changed.
func MergeTags(tags *map[string]*string, wanted map[string]string) (changed bool) {
	for name, value := range wanted {
		if *tags == nil {
			*tags = map[string]*string{}
		}
		if spelling, old := Tag(*tags, name); old != value || (*tags)[spelling] == nil {
			(*tags)[spelling], changed = new(value), true
		}
	}
	return changed
}
