package trace

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

const sample = `name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,creation_time,deletion_time
train,12000,16384,1,460,,LS,0,1250000
serve,500,256,0,0,,BE,60,
`

func zipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.String()
}

func TestSpellingsOfOneTrace(t *testing.T) {
	want := []Pod{
		{Name: "train", MilliCPU: 12000, Memory: 16 << 30, GPUs: 1, Deleted: 1250000 * time.Second},
		{Name: "serve", MilliCPU: 500, Memory: 256 << 20, Created: time.Minute, Deleted: Forever},
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	swap := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(sample) }
	for name, text := range map[string]string{
		"plain":                 sample,
		"semicolons":            swap(",", ";"),
		"tabs":                  swap(",", "\t"),
		"bars":                  swap(",", "|"),
		"padded cells":          swap(",", " , "),
		"CRLF and a BOM":        "\ufeff" + swap("\n", "\r\n"),
		"CR alone":              swap("\n", "\r"),
		"UTF-16":                utf16,
		"gzip":                  zipped(sample),
		"title and empty rows":  "sep=,\nPods, by name\n\n" + sample + ",,,\n\n",
		"other letter case":     swap("cpu_milli", "CPU (Milli)", "name", "NAME", "creation_time", "CreationTime"),
		"floats from a library": swap("12000", "1.2e4", "16384", "16384.0", "60,", "60.0,NaN"),
		"English thousands":     swap("12000", `"12,000"`, "1250000", `"1,250,000.00"`),
		"German thousands":      swap(",", ";", "12000", "12.000", "1250000", "1.250.000,0", "256", "256,0"),
		"two files joined":      swap("serve", strings.SplitAfter(sample, "\n")[0]+"serve"),
		"other order, GPU share only": "deletion_time,gpu_milli,creation_time,memory_mib,cpu_milli,name\n" +
			"1250000,460,0,16384,12000,train\n,0,60,256,500,serve",
	} {
		t.Run(name, func(t *testing.T) {
			got, err := Read("t.csv", strings.NewReader(text))
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(&Trace{Pods: want}, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestFaultsNameTheirPlace(t *testing.T) {
	const head = "cpu_milli,memory_mib,creation_time,deletion_time\n"
	for text, want := range map[string]string{
		"":                            "t.csv: there is no header row",
		"c\x00p\x00u\x00":             "t.csv: is not text in UTF-8, or in UTF-16 with a byte order mark",
		"PK\x03\x04":                  "t.csv: is a workbook",
		"cpu_milli,creation_time\n":   "t.csv: the header on line 1 has no column memory_mib or deletion_time",
		"CPU_MILLI," + head:           "t.csv: the header on line 1 has two columns cpu_milli",
		head:                          "t.csv: there is no pod",
		head + "\n1,lots,0,5":         `t.csv:3: memory_mib: "lots" is not a number`,
		head + "0x10,1,0,5":           `t.csv:2: cpu_milli: "0x10" is not a number`,
		head + "-1,1,0,5":             `t.csv:2: cpu_milli: "-1" is not from 0 to`,
		head + "1,1,1e400,5":          `t.csv:2: creation_time: "1e400" is not from 0 to`,
		head + "1,1,2024-01-02,5":     `t.csv:2: creation_time: "2024-01-02" is not a number of seconds`,
		head + "1,1":                  `t.csv:2: creation_time: "" is not a number of seconds`,
		head + "1,1,9,5":              `t.csv:2: deletion_time: "5" is before creation_time, 9`,
		head + "12,000,1,0,5":         "t.csv:2: the row has 5 values, but the header names 4 columns",
		head + "12.000,1,0,5":         `t.csv:2: cpu_milli: "12.000" could have a decimal point`,
		head + "1,1,0,5\n\"1,1,0,5\n": "t.csv:3: extraneous or missing",
		zipped(sample)[:40]:           "t.csv: unexpected EOF",
	} {
		if _, err := Read("t.csv", strings.NewReader(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("Read(%q) = %v, want %s", text, err, want)
		}
	}
}

func TestWhatIsLeftOutIsNoted(t *testing.T) {
	got, err := Read("t.csv", strings.NewReader(strings.Replace(sample, "460,", "460,V100", 1)+"Total,12500,16640,1,460,,,60,1250000\n"))
	if err != nil || len(got.Pods) != 2 || len(got.Notes) != 2 || !strings.Contains(got.Notes[0], "line 4") || !strings.Contains(got.Notes[1], "gpu_spec") {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Add(zipped(sample))
	f.Add("cpu_milli;memory_mib;creation_time;deletion_time\n1.000,5;1 024;1e3;\n")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Read("t.csv", strings.NewReader(text))
		if err != nil {
			return
		}
		for _, p := range got.Pods {
			if min(p.MilliCPU, p.Memory, p.GPUs, int64(p.Created)) < 0 || p.Deleted < p.Created {
				t.Errorf("impossible pod %+v", p)
			}
		}
	})
}
