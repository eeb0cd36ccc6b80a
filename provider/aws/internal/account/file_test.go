package account

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const override = "[ServiceOverride \"a\"]\nService=Elastic Load Balancing v2\nRegion=eu-west-1\nURL=http://127.0.0.1:1\nSigningRegion=eu-central-1\n"

func TestFilesAsEditorsSaveThem(t *testing.T) {
	const plain = "; comment\n[global]\n  region = eu-west-1  \nNodeIPFamilies=ipv6\nNodeIPFamilies=ipv4\n" + override
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	for name, text := range map[string]string{"plain": plain, "with a BOM": "\ufeff" + plain, "CRLF": strings.ReplaceAll(plain, "\n", "\r\n"), "UTF-16": wide} {
		file, err := parse(strings.NewReader(text))
		if err != nil || file.Global.Region != "eu-west-1" || len(file.Global.NodeIPFamilies) != 2 || file.ServiceOverride["a"].service() != ELBv2 || len(file.unused) > 0 {
			t.Errorf("%s: %+v, %v", name, file, err)
		}
	}
}

func TestBadFiles(t *testing.T) {
	for text, want := range map[string]string{
		"[Global]\nRegion=a\n=b\n":                            "3:1",
		"[Global]\nDisableSecurityGroupIngress=maybe\n":       "maybe",
		"[ServiceOverride \"a\"]\nService=ec2\n":              "needs Service, Region, URL and SigningRegion",
		strings.Replace(override, "http://", "", 1):           "is not an http or https address",
		override + "SigningName=other\n":                      "SigningName",
		override + strings.Replace(override, `"a"`, `"b"`, 1): `repeats the service and region of "a"`,
	} {
		if _, err := parse(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestRegionOf(t *testing.T) {
	for zone, want := range map[string]string{
		"us-east-1a": "us-east-1", "us-west-2-lax-1a": "us-west-2", "us-east-1-wl1-bos-wlz-1": "us-east-1",
		"us-gov-west-1a": "us-gov-west-1", "eusc-de-east-1a": "eusc-de-east-1", "a": "",
	} {
		if got := RegionOf(zone); got != want {
			t.Errorf("%s: got %q, want %q", zone, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(override)
	f.Add("[Global]\nRegion=\"\\\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parse(strings.NewReader(text))
		for name, o := range file.ServiceOverride {
			if err != nil || o.check() != nil {
				t.Errorf("override %q got through: %v", name, err)
			}
		}
	})
}
