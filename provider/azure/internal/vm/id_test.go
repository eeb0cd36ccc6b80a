package vm

import "testing"

const (
	compute = "/subscriptions/s/resourceGroups/RG/providers/Microsoft.Compute/"
	key     = "azure:///subscriptions/s/resourcegroups/rg/providers/microsoft.compute/"
)

func TestEverySpellingOfAnID(t *testing.T) {
	for text, want := range map[string]string{
		"azure://" + compute + "virtualMachines/VM":                                       key + "virtualmachines/vm",
		compute + "virtualMachines/a_1":                                                   key + "virtualmachines/a_1",
		key + "virtualmachines/vm":                                                        key + "virtualmachines/vm",
		"azure://" + compute + "virtualMachineScaleSets/my_set/virtualMachines/my_set_12": key + "virtualmachinescalesets/my_set/virtualmachines/12",
		"azure://" + compute + "virtualMachineScaleSets/set/virtualMachines/x":            "",
		"azure://" + compute + "virtualMachines/":                                         "",
		"azure://" + compute + "disks/d":                                                  "",
		"azure://on-prem":                                                                 "",
	} {
		if id, err := Parse(text); (err != nil) != (want == "") || err == nil && id.Key() != want {
			t.Errorf("Parse(%q) = %q, %v; want %q", text, id.Key(), err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("azure://" + compute + "virtualMachines/vm")
	f.Add(compute + "virtualMachineScaleSets/set/virtualMachines/set_3")
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := Parse(text); err == nil {
			if again, err := Parse(id.ProviderID()); err != nil || again.Key() != id.Key() {
				t.Errorf("%q reads as %v, and that as %v, %v", text, id, again, err)
			}
		}
	})
}
