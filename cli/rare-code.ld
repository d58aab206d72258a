/* Linux maps a program in large pieces, so code that the manager never runs takes memory if it lies among code that
   it does. A crate is named twice: as in its functions' symbols, and as in those of its trait methods. */
SECTIONS {
  .text.rare : {
    /* The commands. */
    *(.text.*7capvmss8commands* .text.*capvmss..commands..* .text.*controllers7preview* .text.*controllers..preview..*)
    *(.text.*services4held* .text.*services..held..* .text.*4pool8forecast* .text.*4pool7outlook*)
    *(.text.*_ZN11encoding_rs* .text.*encoding_rs..*)
    *(.text.*_ZN10json_patch* .text.*json_patch..*)
    /* Schemas and their rules. */
    *(.text.*11capvmss_api3crd* .text.*capvmss_api..crd..*)
    *(.text.*_ZN8schemars* .text.*schemars..*)
    *(.text.*_ZN4boon* .text.*boon..*)
    *(.text.*_ZN3cel* .text.*cel..*)
    *(.text.*_ZN10antlr4rust* .text.*antlr4rust..*)
    *(.text.*_ZN13jsonpath_rust* .text.*jsonpath_rust..*)
    *(.text.*_ZN14regex_automata* .text.*regex_automata..*)
    *(.text.*_ZN12regex_syntax* .text.*regex_syntax..*)
    *(.text.*_ZN12aho_corasick* .text.*aho_corasick..*)
    *(.text.*_ZN4pest* .text.*pest..*)
    /* Certificates as credentials. */
    *(.text.*_ZN10der_parser* .text.*der_parser..*)
    *(.text.*_ZN6pkcs12* .text.*pkcs12..*)
    *(.text.*_ZN6scrypt* .text.*scrypt..*)
    *(.text.*_ZN3der* .text.*$der..* .text.*_ZN3des* .text.*_ZN3rc2* .text.*_ZN3cms*)
    *(.text.*_ZN12p12_keystore* .text.*p12_keystore..*)
    *(.text.*_ZN5pkcs5* .text.*pkcs5..*)
    *(.text.*_ZN11x509_parser* .text.*x509_parser..*)
    *(.text.*_ZN9x509_cert* .text.*x509_cert..*)
    *(.text.*_ZN7asn1_rs* .text.*asn1_rs..*)
    *(.text.*_ZN3aes* .text.*aes..*)
    /* Reports of bad YAML, and of panics. The standard library's symbols have another form. */
    *(.text.*_ZN17annotate_snippets* .text.*annotate_snippets..*)
    *(.text.*5gimli* .text.*9addr2line*)
  }
} INSERT AFTER .text;
