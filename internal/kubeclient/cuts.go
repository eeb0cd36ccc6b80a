package kubeclient

import (
	"bytes"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"
)

// Cuts are the fields to leave out of objects in protobuf form, by the name of the kind.
type Cuts map[string]outline

// outline has, by number, the fields of a message that are cut (nil) or that have such fields in them.
type outline map[protowire.Number]outline

// The numbers of the fields in what the API server wraps objects in.
const (
	envelopeType, envelopeBody = 1, 2
	typeKind                   = 2
	listItems                  = 2
	eventObject, objectBytes   = 2, 1
)

var envelopePrefix = []byte("k8s\x00")

// NewCuts cuts the named fields of some types, wherever they are in these kinds and their lists.
func NewCuts(fields map[reflect.Type][]string, kinds ...runtime.Object) Cuts {
	cuts := Cuts{}
	for _, kind := range kinds {
		t := reflect.TypeOf(kind).Elem()
		if o := outlineOf(t, fields); len(o) > 0 {
			cuts[t.Name()], cuts[t.Name()+"List"] = o, outline{listItems: o}
		}
	}
	return cuts
}

func outlineOf(t reflect.Type, cut map[reflect.Type][]string) outline {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	o := outline{}
	for field := range t.Fields() {
		tag := strings.Split(field.Tag.Get("protobuf"), ",")
		if len(tag) < 2 {
			continue
		}
		number, _ := strconv.Atoi(tag[1])
		if slices.Contains(cut[t], field.Name) {
			o[protowire.Number(number)] = nil
		} else if inner := outlineOf(field.Type, cut); len(inner) > 0 {
			o[protowire.Number(number)] = inner
		}
	}
	return o
}

// Each of the following works in place, and returns the shorter message.

func (o outline) apply(message []byte) []byte {
	return rewrite(message, func(number protowire.Number, value []byte) ([]byte, bool) {
		inner, named := o[number]
		if inner != nil {
			return inner.apply(value), true
		}
		return value, !named
	})
}

func (c Cuts) envelope(data []byte) []byte {
	message, ok := bytes.CutPrefix(data, envelopePrefix)
	if !ok {
		return data
	}
	var o outline
	message = rewriteField(message, envelopeType, func(typeMeta []byte) []byte {
		return rewriteField(typeMeta, typeKind, func(kind []byte) []byte {
			o = c[string(kind)]
			return kind
		})
	})
	return data[:len(envelopePrefix)+len(rewriteField(message, envelopeBody, o.apply))]
}

func (c Cuts) event(message []byte) []byte {
	return rewriteField(message, eventObject, func(object []byte) []byte { return rewriteField(object, objectBytes, c.envelope) })
}

func rewriteField(message []byte, wanted protowire.Number, shorten func([]byte) []byte) []byte {
	return rewrite(message, func(number protowire.Number, value []byte) ([]byte, bool) {
		if number == wanted {
			return shorten(value), true
		}
		return value, true
	})
}

// rewrite lets each string and inner message be shortened or dropped. What it cannot parse is left for the decoder to report.
func rewrite(message []byte, shorten func(protowire.Number, []byte) (value []byte, keep bool)) []byte {
	out := message[:0]
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return append(out, message...)
		}
		field := message[:size]
		message = message[size:]
		if kind != protowire.BytesType {
			out = append(out, field...)
			continue
		}
		_, _, tagSize := protowire.ConsumeTag(field)
		whole, _ := protowire.ConsumeBytes(field[tagSize:])
		if value, keep := shorten(number, whole); keep {
			out = protowire.AppendBytes(append(out, field[:tagSize]...), value)
		}
	}
	return out
}
