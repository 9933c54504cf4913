# GroupDRO (Sagawa et al. 2020): the sources with the highest risk count most.
algorithm: groupdro
