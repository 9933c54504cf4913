# GroupDRO (Sagawa et al. 2020): the sources with the highest risk count most.
overlay: true
base: erm
method: groupdro
algorithm: groupdro
