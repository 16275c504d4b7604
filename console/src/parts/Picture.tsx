import type { Schemas } from "@handrail/client";
import { useQuery } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import { useSession } from "../session";
import { Dialog } from "./Forms";
import { Problem } from "./States";

export function Picture({ image, alt }: { image: Schemas["Image"]; alt: string }) {
  const { client } = useSession();
  const [url, setUrl] = useState<string>();
  const [large, setLarge] = useState(false);
  const { data, error } = useQuery({
    queryKey: ["blob", image.blob],
    queryFn: () => client.blob(image.blob),
    staleTime: Infinity,
  });
  useEffect(() => {
    if (!data) return;
    // The schema allows only bitmaps. An SVG under this origin could run script.
    const made = URL.createObjectURL(new Blob([data], { type: image.media_type }));
    setUrl(made);
    return () => URL.revokeObjectURL(made);
  }, [data, image.media_type]);

  if (error) return <Problem error={error} />;
  return (
    <>
      <button className="picture" aria-label={`Enlarge: ${alt}`} onClick={() => setLarge(true)}>
        {url && <img src={url} alt="" />}
      </button>
      {large && (
        <Dialog title={alt} onClose={() => setLarge(false)}>
          <img className="large" src={url} alt={alt} />
        </Dialog>
      )}
    </>
  );
}
