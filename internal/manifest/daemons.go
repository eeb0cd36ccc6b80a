package manifest

func (b *builder) runDaemonSets() {}
